"""The contracts, their specifications, and the checker that judges histories against them."""
