"""The tables of `project.db` in format 3.

Paths are bytes, because a file name need not be valid UTF-8. Columns named `arrays` hold safetensors data.
"""

FORMAT_VERSION = 3
SCHEMA = """
-- A picture, a clip or a row of precomputed features. `day` is the ordinal date of its first file's modification time.
CREATE TABLE contents (
    id INTEGER PRIMARY KEY, digest TEXT NOT NULL, day INTEGER NOT NULL, taken REAL, camera TEXT NOT NULL DEFAULT '',
    duration REAL, width INTEGER NOT NULL DEFAULT 0, height INTEGER NOT NULL DEFAULT 0,
    page_count INTEGER NOT NULL DEFAULT 1, utc_offset INTEGER, is_utc INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX contents_by_digest ON contents (digest);
CREATE TABLE directories (id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE) STRICT;
CREATE TABLE files (
    id INTEGER PRIMARY KEY, path BLOB NOT NULL, size INTEGER NOT NULL, modified_ns INTEGER NOT NULL,
    content INTEGER NOT NULL, directory INTEGER NOT NULL, is_present INTEGER NOT NULL DEFAULT 0, UNIQUE (path, content)
) STRICT;
CREATE INDEX files_by_content ON files (content);
-- The unit that has a name: a whole content, or one box, frame or page. `region` is the JSON array [frame, box].
CREATE TABLE items (
    id INTEGER PRIMARY KEY, content INTEGER NOT NULL, region TEXT NOT NULL, is_current INTEGER NOT NULL DEFAULT 1,
    is_empty INTEGER NOT NULL DEFAULT 0, taken REAL, source INTEGER, burst INTEGER, error TEXT, UNIQUE (content, region)
) STRICT;
CREATE INDEX items_by_burst ON items (burst) WHERE burst IS NOT NULL;
CREATE INDEX items_with_errors ON items (id) WHERE error IS NOT NULL;
CREATE INDEX empty_items ON items (id) WHERE is_empty;
CREATE TABLE layout (id INTEGER PRIMARY KEY, arrays BLOB NOT NULL) STRICT;

CREATE TABLE spaces (id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL UNIQUE) STRICT;
-- `vector` holds values of the NumPy type `dtype`.
CREATE TABLE features (
    space INTEGER NOT NULL, item INTEGER NOT NULL, dtype TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (space, item)
) STRICT;
CREATE TABLE thumbnails (
    item INTEGER NOT NULL, size INTEGER NOT NULL, jpeg BLOB NOT NULL, PRIMARY KEY (item, size)
) STRICT;

CREATE TABLE answers (id INTEGER PRIMARY KEY, time REAL NOT NULL, via BLOB NOT NULL, text BLOB NOT NULL) STRICT;
CREATE TABLE operations (
    id INTEGER PRIMARY KEY, answer INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, old_name TEXT NOT NULL,
    is_merge INTEGER NOT NULL, target INTEGER NOT NULL, spot_check_end INTEGER NOT NULL, class_kind TEXT,
    is_private INTEGER
) STRICT;
CREATE TABLE operation_items (
    operation INTEGER NOT NULL, item INTEGER NOT NULL, PRIMARY KEY (operation, item)
) STRICT, WITHOUT ROWID;
-- The images that a review sheet showed for a cluster, for an answer that arrives after the cluster has dissolved.
CREATE TABLE cluster_examples (cluster INTEGER NOT NULL, item INTEGER NOT NULL, PRIMARY KEY (cluster, item)) STRICT;
-- The item texts of sheets in format 1.
CREATE TABLE aliases (text TEXT PRIMARY KEY, is_cluster INTEGER NOT NULL, id INTEGER NOT NULL) STRICT;
CREATE TABLE sheet_rows (sheet BLOB NOT NULL, item TEXT NOT NULL, answer TEXT NOT NULL, path BLOB NOT NULL) STRICT;
CREATE INDEX sheet_rows_by_sheet ON sheet_rows (sheet);

-- `class_names` is a JSON array, and `arrays` holds the training features and their class indices.
CREATE TABLE models (id TEXT PRIMARY KEY, class_names TEXT NOT NULL, arrays BLOB NOT NULL) STRICT;
CREATE TABLE states (
    number INTEGER PRIMARY KEY, model_id TEXT NOT NULL, space INTEGER NOT NULL, image_count INTEGER NOT NULL,
    cluster_count INTEGER NOT NULL, written_row_count INTEGER NOT NULL, item_end INTEGER NOT NULL,
    cause TEXT NOT NULL, time REAL NOT NULL, arrays BLOB NOT NULL
) STRICT;
-- A cache of the labeler's output. `arrays` indexes the JSON array `names`.
CREATE TABLE predictions (
    block INTEGER PRIMARY KEY, serial INTEGER NOT NULL, generation INTEGER NOT NULL, revision INTEGER NOT NULL,
    names TEXT NOT NULL, arrays BLOB NOT NULL
) STRICT;
CREATE INDEX predictions_by_serial ON predictions (serial);
-- Values are JSON.
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT
"""
