"""Getting a run going again: words for its model, and replies that wait for an approval."""
