"""Labels the domains of proteins by a reference database."""
