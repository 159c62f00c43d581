"""Reject the AWS SDK's credential settings that obstore ignores."""

from collections.abc import Mapping

from simfuse.errors import Misconfigured

UNSUPPORTED_CREDENTIAL_VARIABLES = (
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
)
# With every variable of one group set, obstore does not ask the instance metadata service.
ROLE_VARIABLE_GROUPS = (
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)


def validate_aws_environment(environment: Mapping[str, str]) -> None:
    """Raise `Misconfigured` if obstore would use other credentials than `environment` selects."""
    if environment.get("AWS_ACCESS_KEY_ID"):  # takes precedence in the AWS SDK too
        return
    ignored = [name for name in UNSUPPORTED_CREDENTIAL_VARIABLES if environment.get(name)]
    if not any(all(map(environment.get, group)) for group in ROLE_VARIABLE_GROUPS):
        if environment.get("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
            ignored.append("AWS_CONTAINER_CREDENTIALS_FULL_URI without a token file")
        if environment.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            ignored.append("AWS_EC2_METADATA_DISABLED")
    if ignored:
        raise Misconfigured(
            f"{ignored[0]} is not supported, so S3 would be accessed with other credentials. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or unset it to use a role."
        )
