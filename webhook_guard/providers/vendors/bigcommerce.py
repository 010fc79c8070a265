from webhook_guard.events import Event
from webhook_guard.providers.sources import as_text, dig
from webhook_guard.providers.subjects import Subject
from webhook_guard.providers.vendors.standard_webhooks import StandardWebhooks
from webhook_guard.signatures import SECONDS, Hmac

# Newer events have no `type` and `id`, but some of these.
_IDS = (
    "metafield_id", "cart_id", "cart_item_id", "order_id", "transaction_id", "category_id", "tree_id", "page_id",
    "price_list_id", "product_id", "variant_id", "location_id", "customer_id", "customer_group_id", "channel_id",
    "currency", "site_id", "theme_id", "configuration_id", "uuid",
)  # fmt: skip
# These have the `type` of the customer or the order that they belong to.
_PARTS = {"address": "id", "message": "message.order_message_id", "refund": "refund.refund_id"}


def _object(event: Event) -> str | None:
    scope = str(dig(event.payload, "scope")).rpartition("/")[0]
    part = scope.rpartition("/")[2]
    if part in _PARTS:
        return Subject(f"data.{_PARTS[part]}", kind=part)(event)
    if typed := Subject("data.type", "data.id")(event):
        return typed
    ids = [id for name in _IDS if (id := as_text(dig(event.data, name)))]
    return ":".join((scope, *ids)) if ids else None


class BigCommerce(StandardWebhooks):
    """BigCommerce's HTTPS webhooks. The key is the app's client secret, which is not decoded."""

    name = "bigcommerce"
    algorithm = Hmac("sha256")
    json_only = True
    event_type = "scope"
    # The body's `hash` is not used: `data` holds little but an id, so two changes to one order may share it.
    id_qualifiers = ("producer", "created_at")
    event_time = "created_at"
    event_time_format = SECONDS
    data = "data"
    # An app has one secret for all its stores, and each store numbers its own orders.
    subject = Subject("producer", _object)
    version = "created_at"
    subjectless = ("*/notifications/*", "*/settings/*", "*/socialMediaLinks/*", "*/information/*", "*/priceLists/*")
    punishes_errors = True  # Failures block the whole domain, and then end the hook.
