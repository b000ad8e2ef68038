"""A store that offers a contract, which is what `deadheat check` tests."""
