return call('ZCARD', 'mayday:l:' .. ARGV[1])
