from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import dig
from webhook_guard.providers.subjects import NAMED_BY_TYPE, Subject
from webhook_guard.providers.vendors.standard_webhooks import StandardWebhooks

_DECISIONS = ("card_authorization.approval_request", "three_ds_authentication.approval_request")


class Lithic(StandardWebhooks):
    """Lithic's events and its requests for decisions. The key is the subscription's or responder's `whsec_` secret."""

    json_only = True
    event_type = "event_type"
    subject = (Subject(("tokenization_token", "tokenization.token"), kind="tokenization"), NAMED_BY_TYPE)
    version = ("updated", "tokenization.updated_at")
    # Most objects have only the time when they were created.
    subjectless = (
        "account_holder*", "auth_rules.*", "balance.*", "card.*", "card_authorization.*", "*.enhanced_data.*",
        "digital_wallet.*", "dispute.*", "dispute_evidence.*", "external_bank_account.*", "settlement_report.*",
        "three_ds_authentication.*", "tokenization.*",
    )  # fmt: skip

    def is_interactive(self, request: Request) -> bool:
        """A cardholder waits for the decision in the reply."""
        type = dig(request.document, "event_type")
        if type == "digital_wallet.tokenization_approval_request":  # It is sent again as an event, once decided.
            return dig(request.document, "customer_tokenization_decision") is None
        return type in _DECISIONS
