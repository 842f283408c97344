"""What is never kept: secrets and personal data become placeholders, and a replay sees through those."""
