"""`Registry`, which bundles the stores of this package."""

from app.registry.aliases import Aliases
from app.registry.approval import ApprovalRule
from app.registry.artifact import ArtifactStore
from app.registry.datasets import Datasets
from app.registry.models import Models
from app.registry.versions import Versions
from app.settings import Settings
from app.storage.blobs import Blobs
from app.storage.database import Database


class Registry:
    def __init__(self, database: Database, blobs: Blobs, settings: Settings) -> None:
        approval = ApprovalRule(settings.second_approver)
        self.models = Models(database, blobs)
        self.versions = Versions(database, blobs, approval)
        self.aliases = Aliases(database, approval)
        self.datasets = Datasets(database, blobs)
        self.artifacts = ArtifactStore(blobs, settings)
