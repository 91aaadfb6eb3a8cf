"""A version as its caller may see it."""

from app.api.auth.keys import Caller
from app.api.services import Services
from app.config.roles import Role
from app.registry.versions import Version
from app.serving.redaction import redact_version


def get_visible_version(services: Services, caller: Caller, name: str, selector: str) -> Version:
    version = services.registry.versions.get(name, selector)
    if caller.role >= Role.TRAIN:
        return version
    predictor = services.predictors.load(name, str(version.version))
    personal = predictor.pipeline.schema.personal_values
    return redact_version(version, predictor.schema_for(caller.role), personal)
