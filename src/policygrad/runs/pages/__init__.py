"""What every report is made of. A page has no script, and loads nothing."""
