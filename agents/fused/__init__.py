"""CPU acceleration. Nothing here defines behaviour: each piece is tested against plain torch."""
