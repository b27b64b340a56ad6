"""Every choice that the user leaves open is made here."""
