from webhook_guard.providers.standard_webhooks import Svix


class Clerk(Svix):
    event_type = "type"
    json_only = True
