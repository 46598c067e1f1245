"""Small stored images, which remain available when their files are not."""

import io
from collections.abc import Iterable

from PIL import Image

from ittd.project.catalogue import Catalogue
from ittd.project.database import Database, suppress_read_only_error


class ThumbnailStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def get_thumbnail(self, item: int, size: int | None = None) -> bytes | None:
        """Return the stored JPEG of this size or, without a size, the largest."""
        query = "SELECT jpeg FROM thumbnails WHERE item = ? AND size = coalesce(?, size) ORDER BY size DESC LIMIT 1"
        return self.database.fetch_value(query, item, size)

    def store_thumbnails(self, items: Iterable[int], size: int) -> None:
        """Create the missing thumbnails of those `items` whose files can be read."""
        missing, catalogue = set(items), Catalogue(self.database)
        query = f"SELECT item FROM thumbnails WHERE size = {size:d} AND item IN IDS"
        missing -= {item for (item,) in self.database.execute_with_ids(query, missing)}
        root, locations = catalogue.root, catalogue.locate_items(missing)
        images = ((item, location.read_image(root, size)) for item, location in locations.items())
        if rows := [(item, size, encode_jpeg(image)) for item, image in images if image]:
            with suppress_read_only_error():
                self.database.execute_many("REPLACE INTO thumbnails VALUES (?, ?, ?)", rows)


def encode_jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=82, comment=b"")
    return buffer.getvalue()
