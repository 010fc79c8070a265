from typing import Any

from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.sources import NEWEST, Source, as_text, dig, finder
from webhook_guard.providers.subjects import LifeCycle, Subject, Version, resource, unsigned
from webhook_guard.signatures import BASE64, RFC3339, Header, SignatureHeader

_TOPIC = Header("X-Shopify-Topic", "Shopify-Topic")
_TRIGGERED = Header("X-Shopify-Triggered-At", "Shopify-Triggered-At")
_triggered = unsigned(_TRIGGERED)
_resource = finder(resource(_TOPIC, "/"), "subject")

_IDS = ("id", "admin_graphql_api_id", "token")
# What names the objects that have no id at the top of the body, by resource. In a tuple, the first with a value counts.
_NAMED_BY: dict[str, Source] = {
    "app_purchases_one_time": "app_purchase_one_time.admin_graphql_api_id",
    "app_subscriptions": "app_subscription.admin_graphql_api_id",
    "collection_listings": "collection_listing.collection_id",
    "collection_publications": "collection_id",
    "company_contact_roles": Subject(
        "company_contact.admin_graphql_api_id", "company_location.admin_graphql_api_id", "company_contact_role.name"
    ),
    "customer_account_settings": lambda event: "shop",
    "customers_email_marketing_consent": "customer_id",
    "fulfillment_holds": "fulfillment_hold.id",
    "fulfillment_orders": (
        "fulfillment_order.id",
        "original_fulfillment_order.id",
        "fulfillment_order_merges.fulfillment_order.id",
    ),
    "inventory_levels": lambda event: (Subject("inventory_item_id", "location_id")(event) or "").replace(":", "@"),
    "locales": "locale",
    "product_listings": "product_listing.product_id",
    "product_publications": "product_id",
    "scheduled_product_listings": "scheduled_product_listing.product_id",
    "subscription_billing_attempts": "idempotency_key",
    "subscription_billing_cycle_edits": Subject("subscription_contract_id", "cycle_index"),
    "subscription_billing_cycles": Subject("subscription_contract_id", "cycle_index"),
}
# These topics hold something else than their resource, which they must not replace.
_APART = {
    "customers/merge": Subject("admin_graphql_api_customer_deleted_id", kind="customer_merges"),
    "discounts/redeemcode_added": Subject("redeem_code.id", kind="redeem_codes"),
    "discounts/redeemcode_removed": Subject("redeem_code.id", kind="redeem_codes"),
    "orders/edited": Subject("order_edit.id", kind="order_edits"),
    "orders/risk_assessment_changed": Subject("order_id", kind="risk_assessments", within="provider_id"),
    "orders/shopify_protect_eligibility_changed": Subject("order_id", kind="protections"),
    "product_feeds/full_sync": Subject("productFeed.id", "product.id", kind="feed_products"),
    "product_feeds/full_sync_finish": Subject("metadata.fullSyncId", kind="feed_syncs"),
    "product_feeds/incremental_sync": Subject("productFeed.id", "product.id", kind="feed_products"),
}
# Not a listing's `updated_at`, which is its product's, and stays the same when the product is listed again.
_UPDATED = finder(("updated_at", "app_subscription.updated_at", "app_purchase_one_time.updated_at"), "version")
_PAYMENT = LifeCycle("financial_status", "pending", "authorized", "*", "partially_refunded", "refunded voided")
_ACTION = LifeCycle(_TOPIC, "*/create", "*")


def _object(event: Event) -> str | None:
    if apart := _APART.get(_TOPIC.find(event.headers) or ""):
        return apart(event)
    kind = _resource(event, event.headers) or ""
    if id := as_text(dig(event.payload, "id")):
        return kind and f"{kind}:{id}"
    if kind in _NAMED_BY:
        return Subject(_NAMED_BY[kind], kind=kind)(event)
    id = finder(_IDS, "subject")(event, event.headers)
    # A global id ends in the id that other topics give. Each sort of discount has numbers of its own.
    return kind and id and f"{kind}:{id if kind == 'discounts' else id.rpartition('/')[2]}"


def _is_deletion(event: Event) -> bool:
    return (_TOPIC.find(event.headers) or "").endswith(("/delete", "/destroy"))


def _moment(event: Event) -> Any:
    if updated := _UPDATED(event, event.headers):
        return updated
    if _is_deletion(event) and any(dig(event.payload, name) for name in _IDS):
        return NEWEST
    # In whole seconds, as `updated_at` is, which another event about the object may have.
    return (time := _triggered(event)) and RFC3339.format(RFC3339.parse(time))


def _progress(event: Event) -> int:
    """An order is paid, refunded and cancelled in one direction. A deletion may have none of its fields."""
    return 9 if _is_deletion(event) else _PAYMENT(event) + bool(dig(event.payload, "cancelled_at"))


def _milliseconds(event: Event) -> int:
    return round(RFC3339.parse(time) * 1000) if (time := _triggered(event)) else 0


class Shopify(Provider):
    """Shopify's classic webhooks and its Events, whose headers have no `X-`. An XML body has no payload."""

    signature = SignatureHeader("X-Shopify-Hmac-Sha256", "Shopify-Hmac-Sha256", encoding=BASE64)
    event_type = _TOPIC
    event_subtype = Header("X-Shopify-Sub-Topic", "Shopify-Action")
    # Not the event id, which the deliveries to different subscriptions share.
    event_id = Header("X-Shopify-Webhook-Id", "Shopify-Webhook-Id")
    event_time = _TRIGGERED
    subject = Subject(_object, within=Header("X-Shopify-Shop-Domain", "Shopify-Shop-Domain"))
    version = Version(_moment, _progress, _ACTION, _milliseconds, width=13)
    subjectless = (
        # These are about no one object.
        "attributed_sessions/*", "audit_events/*", "customer.*", "customers/data_request", "*/redact",
        # Shopify's own samples of these have no id.
        "*_publications/delete", "customer_payment_methods/*", "orders/risk_assessment_changed",
        "shipping_addresses/*", "tax_services/*",
        "checkouts/delete",  # It has no token, so in versions without ids it names no checkout.
    )  # fmt: skip
    json_only = False
    sample_headers = {"X-Shopify-Shop-Domain": "example.myshopify.com", "X-Shopify-API-Version": "2026-01"}
    punishes_errors = True  # Four hours of failures can delete the subscription.
