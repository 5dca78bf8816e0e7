-- Later than the time of every commit so far.
return store_time(1)
