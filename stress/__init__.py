"""The engines that run operations at once."""
