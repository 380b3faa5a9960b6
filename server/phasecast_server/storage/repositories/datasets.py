"""Where training datasets are stored: images and RGB-D pairs. All calls block."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath

from phasecast.datasets.directories import make_rgbd_pair, parse_pair_role
from phasecast.errors import ImageError, PhasecastError, TooLargeError
from phasecast.io.images import read_picture
from phasecast.scenes.readers.depth_maps import DEPTH_SUFFIXES
from phasecast_server.errors import ConflictError, NotFoundError
from phasecast_server.storage.archives import UploadedFile
from phasecast_server.storage.schema import DATASETS
from phasecast_server.storage.store import FileWriter, Store

MAX_DATASETS = 64
MAX_DATASET_PIXELS = 1_000_000_000  # Training holds the whole dataset in memory.


@dataclass(frozen=True)
class Dataset:
    """A stored dataset's name, counts and size."""

    name: str
    id: str
    pictures: int  # the number of images
    pairs: int  # the number of images that have a depth map
    bytes: int
    skipped: dict[str, str]  # each file that is not used, and why

    @property
    def prefix(self) -> str:
        """The file store prefix, which contains `pictures/` and, for RGB-D pairs, `scenes/`."""
        return f"datasets/{self.id}"


class DatasetRepository:
    """Datasets by name. They are immutable, so a resumed job reads the data that it began with."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def list_datasets(self) -> list[Dataset]:
        """Return all datasets, sorted by name."""
        with self._store.begin_transaction() as connection:
            rows = connection.execute(DATASETS.select().order_by("name"))
            return [Dataset(**row._asdict()) for row in rows]

    def get(self, name: str) -> Dataset:
        """Return the dataset `name`, or raise NotFoundError."""
        for dataset in self.list_datasets():
            if dataset.name == name:
                return dataset
        raise NotFoundError(f"There is no dataset {name[:64]!r}. GET /v1/datasets lists them.")

    def add(self, name: str, files: Sequence[UploadedFile]) -> Dataset:
        """Store a dataset. The row is written last, so a crash leaves only orphaned files."""
        names = [dataset.name for dataset in self.list_datasets()]
        if name in names:
            raise ConflictError(
                f"The dataset {name} already exists. Delete it, or use another name."
            )
        if len(names) >= MAX_DATASETS:
            raise ConflictError(f"The limit of {MAX_DATASETS} datasets is reached. Delete one.")
        empty_dataset = Dataset(name, uuid.uuid4().hex, 0, 0, 0, {})
        with self._store.open_file_writer(
            empty_dataset.prefix, DATASETS.select().filter_by(id=empty_dataset.id)
        ) as write_file:
            dataset = self._write_files(empty_dataset, files, write_file)
            with self._store.begin_exclusive() as connection:
                self._store.require_quota(dataset.bytes, connection)
                connection.execute(DATASETS.insert().values(asdict(dataset)))
        return dataset

    def _write_files(
        self, empty_dataset: Dataset, files: Sequence[UploadedFile], write_file: FileWriter
    ) -> Dataset:
        """Validate and write the usable `files`, and return `empty_dataset` with their counts."""
        skipped: dict[str, str] = {}
        image_files: list[tuple[str, UploadedFile]] = []
        depth_files: dict[str, list[UploadedFile]] = defaultdict(list)
        for file in files:
            path = PurePosixPath(file.name)
            if file.is_hidden:
                skipped[file.name] = "It is hidden."
            elif path.suffix.lower() not in DEPTH_SUFFIXES:
                skipped[file.name] = "It is not an image."
            else:
                is_depth, scene_name = parse_pair_role(path)
                if is_depth:
                    depth_files[scene_name].append(file)
                else:
                    image_files.append((scene_name, file))
        image_count = 0
        pair_count = 0
        size_bytes = 0
        pixel_count = 0
        for scene_name, file in image_files:
            data = file.read()
            candidates = depth_files[scene_name]
            depth_file = candidates.pop() if len(candidates) == 1 else None
            try:
                image = read_picture(data)
            except ImageError as error:
                skipped[file.name] = str(error)
                if depth_file:
                    skipped[depth_file.name] = str(error)
                continue
            image_count += 1
            size_bytes += len(data)
            pixel_count += image.shape[0] * image.shape[1]
            if pixel_count > MAX_DATASET_PIXELS:
                raise TooLargeError(
                    f"The dataset exceeds the limit of {MAX_DATASET_PIXELS:,} pixels."
                )
            image_name = f"{image_count:05}{PurePosixPath(file.name).suffix}"
            write_file(f"pictures/{image_name}", data)
            if depth_file:
                depth_data = depth_file.read()
                try:
                    make_rgbd_pair(image, depth_data)
                except ImageError as error:
                    skipped[depth_file.name] = str(error)
                    continue
                depth_name = f"{image_count:05}-depth{PurePosixPath(depth_file.name).suffix}"
                write_file(f"scenes/{image_name}", data)
                write_file(f"scenes/{depth_name}", depth_data)
                pair_count += 1
                size_bytes += len(data) + len(depth_data)
        for unpaired_files in depth_files.values():
            for file in unpaired_files:
                skipped[file.name] = "It is named as a depth map, but pairs with no image."
        if not image_count:
            reasons = " ".join(f"{name}: {reason}" for name, reason in list(skipped.items())[:3])
            raise PhasecastError(f"The upload contains no image. {reasons}".strip())
        return Dataset(
            empty_dataset.name, empty_dataset.id, image_count, pair_count, size_bytes, skipped
        )

    def delete(self, dataset: Dataset) -> None:
        """Delete the dataset's row, and then its files."""
        with self._store.begin_transaction() as connection:
            connection.execute(DATASETS.delete().filter_by(id=dataset.id))
        self._store.delete_files(dataset.prefix)

    def delete_orphans(self) -> None:
        """Delete the dataset directories that have no row."""
        self._store.delete_orphans("datasets", {dataset.id for dataset in self.list_datasets()})
