"""Racing the requests that a project's own tests make, each from the rows that it met."""
