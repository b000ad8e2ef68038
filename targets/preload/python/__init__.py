"""This folder is put on an application's PYTHONPATH, so it must hold no other module."""
