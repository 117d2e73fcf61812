"""Vendor formats in, fact tables out. Files are told apart by content; units are converted here, once."""
