"""Authentication and authorisation: tokens, roles and browser sessions."""
