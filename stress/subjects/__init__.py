"""What is raced: a store's scenarios, Python functions, or a service's requests."""
