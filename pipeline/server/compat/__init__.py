"""Other services' protocols, as translations of our events (see docs/compatibility.md)."""
