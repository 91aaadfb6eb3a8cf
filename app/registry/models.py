"""Operations on whole models, as opposed to single versions or aliases."""

from sqlalchemy import delete, exists, select

from app.registry.state import Model, ModelState, begin_change, read_state
from app.storage.blobs import Blobs
from app.storage.database import Database
from app.storage.pages import Page, Window
from app.storage.schema import alias_moves, aliases, models, versions


class Models:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def state(self, name: str) -> ModelState:
        with self._database.read() as connection:
            return read_state(connection, name)

    def revisions(self) -> dict[str, int]:
        with self._database.read() as connection:
            return {row.name: row.revision for row in connection.execute(select(models))}

    def page(self, window: Window) -> Page[Model]:
        living = select(models.c.name).where(exists().where(versions.c.model == models.c.name))
        with self._database.read() as connection:
            return window.page(
                connection,
                living,
                models.c.name,
                lambda row: read_state(connection, row.name).describe(),
            )

    def delete(self, name: str) -> None:
        with self._database.write() as connection:
            begin_change(connection, name).resolve()
            for table in (aliases, alias_moves):
                connection.execute(delete(table).where(table.c.model == name))
            removal = delete(versions).where(versions.c.model == name)
            artifacts = connection.scalars(removal.returning(versions.c.artifact)).all()
            self._blobs.discard(connection, artifacts)
