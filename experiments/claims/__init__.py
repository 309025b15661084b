"""Claims from papers, each declared in a TOML file here, and the code that tests them."""
