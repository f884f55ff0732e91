"""The tools that change what a launchpad's site shows for a token."""

from fly.core.errors import FlyError, create_argument_error
from fly.tools.definition import define_tool
from fly.tools.requirements import check_details
from fly.tools.schema import DESCRIPTION, LINKS, LOGO, PREPARED_ID, TOKEN, WALLET
lazy from fly.app import App
lazy from fly.evm.hashing import to_checksum_address
lazy from fly.metadata.logos import resolve_logo
lazy from fly.tools.arguments import resolve_sender
lazy from fly.tools.results.metadata import DetailsPreview, SavedDetails, serialize_preview
lazy from fly.trading.launch import validate_texts


@define_tool(
    "fly_prepare_details",
    "Previews new logo, description and links for a token that this wallet launched. They replace all saved ones.",
    {"token": TOKEN, "logo": LOGO, "description": DESCRIPTION, **LINKS, "wallet": WALLET},
    ("token",),
    requires=check_details,
    is_plan=True,
)
def prepare_details(
    app: App,
    token: str,
    logo: str = "",
    description: str = "",
    website: str = "",
    twitter: str = "",
    telegram: str = "",
    discord: str = "",
    farcaster: str = "",
    wallet: str | None = None,
) -> DetailsPreview:
    """Shows the saved details beside the new ones, which replace all of them. Nothing is uploaded."""
    publisher, launch = app.metadata_publisher, app.resolver.resolve_launch(token)
    if not launch.creator == app.wallet.address == resolve_sender(app, wallet):
        creator = to_checksum_address(launch.creator)
        raise FlyError("not_creator", f"Only the creator, {creator}, can change these details.")
    uri, image = resolve_logo(app.settings, logo)
    links = {"website": website, "twitter": twitter, "telegram": telegram, "discord": discord, "farcaster": farcaster}
    token_creator = app.launchpads.get_adapter(launch.launchpad).token_creator
    texts = validate_texts(token_creator, {"description": description, **links, "logo": uri})
    if not image and not any(texts.values()):
        raise create_argument_error("At least one of logo, description and the links", "is required")
    prepared = publisher.prepare_metadata(launch, texts, image)
    result = serialize_preview(prepared)
    if prepared.verdict.needs:
        summary = prepared.metadata.describe_for_approval()
        result["next"] = app.approvals.file_message_request(prepared.id, summary, prepared.verdict)
    return result


@define_tool(
    "fly_save_details",
    "Signs and publishes previewed details. Call only after the user approves that preview.",
    {"prepared_id": PREPARED_ID},
    ("prepared_id",),
    requires=check_details,
    destructive=True,
)
def save_details(app: App, prepared_id: str) -> SavedDetails:
    """Signs previewed details and saves them on the site."""
    metadata, is_signed = app.metadata_publisher.publish_metadata(prepared_id.strip())
    token = to_checksum_address(metadata.token)
    return {"status": "ok" if is_signed else "dry_run", "token": token, "serial": metadata.serial}
