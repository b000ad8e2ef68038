"""The load test. Importing Locust patches a process, so this package imports nothing itself."""
