"""One engine that leases, runs, retries and logs jobs, for the inbox and the outbox alike."""
