"""Mock skies, instruments and interference."""
