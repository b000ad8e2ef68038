"""Job queues: each job goes to one worker at a time, until one of them finishes it."""
