"""A small table on which to try the store."""


def make_table(store):
    serial = store._database.types["serial"]
    store._write(lambda tx: tx.execute(f"CREATE TABLE notes (id {serial}, text TEXT)"))


def add(store, text):
    store._write(lambda tx: tx.defer("INSERT INTO notes (text) VALUES (?)", (text,)))


def notes(store):
    return [text for (text,) in store._query("SELECT text FROM notes ORDER BY id")]
