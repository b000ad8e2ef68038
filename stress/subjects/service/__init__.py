"""`deadheat race FILE`: racing the requests of a running application, with no adapter."""
