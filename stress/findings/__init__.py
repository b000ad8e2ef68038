"""From a run that went wrong to a finding: confirmed, shrunk, repeated and explained."""
