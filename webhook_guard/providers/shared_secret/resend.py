from webhook_guard.providers.standard_webhooks import Svix


class Resend(Svix):
    event_type = "type"
    json_only = True
