"""What the dashboard and the portal share: templates, styles, routing and protections. There is no script."""
