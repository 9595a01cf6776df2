"""What a person is shown and asked in Review. The terminal and the dashboard only draw it."""
