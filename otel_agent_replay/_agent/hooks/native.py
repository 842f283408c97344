"""Native libraries that connect to the network or write files.

Neither Python's hooks nor its audit events see them do so, so their functions are listed here by name.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from otel_agent_replay._agent.hooks import imports, patching

# Raised with a client's name just before it connects, also where nothing is recorded, so that the guard can refuse.
AUDIT_EVENT = "otr.native_client"

# Decides from a call's positional and keyword arguments whether to intercept it.
Condition = Callable[[tuple[Any, ...], dict[str, Any]], object]
# By module: names of its functions, classes and `Class.method`s, separated by spaces, and the condition for them.
Table = dict[str, dict[str, Condition]]


def always(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return True


def _opens_its_own_socket(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return kwargs.get("sock") is None


def _has_url_source(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    source = args[0] if args else kwargs.get("source")
    sources = source if isinstance(source, list) else [source]
    return any(isinstance(item, str) and "://" in item and not item.startswith("file:") for item in sources)


def _is_remote_file_system(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return args[0].type_name in ("s3", "gcs", "abfs", "hdfs")


def store_kind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Return the class name of the store that is passed to an obstore function."""
    return type(args[0] if args else kwargs.get("store")).__name__


def _is_remote_store(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return store_kind(args, kwargs) not in ("LocalStore", "MemoryStore")


def methods(classes: str, names: str) -> str:
    return " ".join(f"{owner}.{name}" for owner in classes.split() for name in names.split())


_REQUESTS = "request get head options delete post put patch trace stream websocket"
_OBJECT_READS = """
    get get_async get_range get_range_async get_ranges get_ranges_async head head_async
    list list_with_delimiter list_with_delimiter_async open_reader open_reader_async
"""
OBJECT_CHANGES = "put put_async copy copy_async rename rename_async delete delete_async open_writer open_writer_async"
_ARROW_READS = "get_file_info open_input_file open_input_stream"
ARROW_CHANGES = """
    create_dir delete_dir delete_dir_contents delete_file move copy_file open_output_stream open_append_stream
"""
CLIENTS: Table = {
    # Not the package itself, whose name PyMySQL may have taken.
    "MySQLdb.connections": {"Connection.__init__": always},
    "_mysql_connector": {"MySQL.connect": always},
    "adbc_driver_flightsql": {"connect": always},
    "adbc_driver_postgresql": {"connect": always},
    "adbc_driver_snowflake": {"connect": always},
    "confluent_kafka": {"Producer Consumer": always},
    "confluent_kafka.admin": {"AdminClient.__init__": always},
    "connectorx": {"read_sql": always},
    "curl_cffi.aio": {"AsyncCurl.add_handle": always},
    "curl_cffi.curl": {"Curl.perform": always},
    "cx_Oracle": {"connect SessionPool": always},
    "grpc": {"insecure_channel secure_channel": always},
    "grpc.aio": {"insecure_channel secure_channel": always},
    "ibm_db": {"connect pconnect": always},
    "impit": {_REQUESTS: always, methods("Client AsyncClient", _REQUESTS): always},
    "lancedb.remote.db": {"RemoteDBConnection.__init__": always},
    "ldap": {"initialize": always},
    "mariadb": {"connect": always},
    "obstore": {f"{_OBJECT_READS} {OBJECT_CHANGES}": _is_remote_store},
    "oracledb": {"connect create_pool": always},
    "polars": {"scan_csv scan_ipc scan_ndjson scan_parquet scan_delta read_parquet read_ndjson": _has_url_source},
    "primp": {_REQUESTS: always, methods("Client AsyncClient", _REQUESTS): always},
    "pyarrow._flight": {"connect FlightClient": always},
    "pyarrow._fs": {methods("FileSystem", f"{_ARROW_READS} {ARROW_CHANGES}"): _is_remote_file_system},
    "pycurl": {"Curl.perform Curl.perform_rb Curl.perform_rs CurlMulti.add_handle": always},
    "pymssql": {"connect": always},
    "pyodbc": {"connect": always},
    "rnet": {_REQUESTS: always, methods("Client BlockingClient", _REQUESTS): always},
    "tls_client": {"Session.execute_request": always},
    "uvloop": {
        "Loop.create_connection Loop.create_unix_connection Loop.create_datagram_endpoint": _opens_its_own_socket
    },
    "zmq.sugar.socket": {"Socket.connect": always},
}


# The packages that have loaded a shared library through ctypes.
ctypes_users: set[str] = set()
# The listed writers that a library has called for a file of its own choice.
indirect_writers: set[str] = set()


def install() -> None:
    intercept(CLIENTS, _report)
    imports.after("ctypes", _install_ctypes)


def _install_ctypes(ctypes: ModuleType) -> None:
    @patching.patch(ctypes.CDLL, "__init__")
    def load(original: Any, /, *args: Any, **kwargs: Any) -> None:
        frame = patching.direct_caller()
        while frame and frame.f_globals is vars(ctypes):
            frame = frame.f_back
        ctypes_users.add(str(frame and frame.f_globals.get("__name__")).partition(".")[0])
        original(*args, **kwargs)


def _report(library: str, _: object) -> None:
    from otel_agent_replay._agent.hooks import unhooked

    unhooked.report(lambda: unhooked.client_name() if library == "uvloop" else library)
    sys.audit(AUDIT_EVENT, library)


def intercept(table: Table, before: Callable[[str, object], None]) -> None:
    """Run `before(library, the condition's result)` before each call in the table that meets its condition.

    It makes no difference whether a module is imported later, or already has been.
    """
    for name, entries in table.items():
        imports.after(name, partial(_intercept_module, entries, before, name in sys.modules))


def _intercept_module(
    entries: dict[str, Condition], before: Callable[[str, object], None], was_imported: bool, module: ModuleType
) -> None:
    library = module.__name__.partition(".")[0]

    def hook(condition: Condition, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if outcome := condition(args, kwargs):
            before(library, outcome)
        return original(*args, **kwargs)

    originals = dict(vars(module))
    for paths, condition in entries.items():
        for path in paths.split():
            patching.patch_native(module, path, partial(hook, condition))
    if was_imported:
        _rebind({id(old): new for name, old in originals.items() if (new := vars(module)[name]) is not old})


def _rebind(replacements: dict[int, object]) -> None:
    """Update the modules that have already run `from library import name`."""
    for module in list(sys.modules.values()) if replacements else ():
        # Not `vars`: that would load a lazy module.
        namespace = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        for name in [name for name, value in list(namespace.items()) if id(value) in replacements]:
            namespace[name] = replacements[id(namespace[name])]


def _to_path(position: int, keyword: str) -> Condition:
    """Return a condition that yields a call's destination, unless that is a buffer or an open file."""

    def destination(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        value = args[position] if position < len(args) else kwargs.get(keyword)
        return None if hasattr(value, "write") else value

    return destination


def _in_write_mode(keyword: str) -> Condition:
    """Like `_to_path`, for a call that takes a path and then a mode."""

    def destination(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        return None if mode in ("r", "rb") else _to_path(0, keyword)(args, kwargs)

    return destination


def _method(condition: Condition) -> Condition:
    return lambda args, kwargs: condition(args[1:], kwargs)


def _first_path(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return next((value for value in args if isinstance(value, str)), None)


def _is_local_file_system(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return args[0].type_name in ("local", "subtree") and (args[1] if args[1:] else True)


# Any statement may hold COPY or ATTACH, and any relation can be written out, so every entry point is listed.
_DUCKDB = """
    connect cursor default_connection duplicate execute executemany sql query query_df install_extension
    table table_function values view df arrow aggregate distinct filter limit order project write_csv
    from_arrow from_csv_auto from_df from_parquet from_query read_csv read_json read_parquet
"""
_POLARS_WRITES = "write_avro write_csv write_ipc write_ipc_stream write_json write_ndjson write_parquet"
_DELTA_CHANGES = "create vacuum update merge restore delete repair create_checkpoint compact_logs cleanup_metadata"
WRITERS: Table = {
    "adbc_driver_sqlite": {"connect": _to_path(0, "uri")},
    "apsw": {"Connection": always},
    # Before 1.0, Chroma had no Rust bindings, and so no hook.
    "chromadb.segment.impl.vector.local_persistent_hnsw": {"PersistentLocalHnswSegment.__init__": always},
    "chromadb_rust_bindings": {"Bindings": lambda args, kwargs: kwargs.get("persist_path")},
    "cv2": {"imwrite VideoWriter": _to_path(0, "filename")},
    "deltalake": {"write_deltalake convert_to_deltalake": always, methods("DeltaTable", _DELTA_CHANGES): always},
    "duckdb": {_DUCKDB: always},
    "faiss": {"write_index write_index_binary FileIOWriter.__init__": _first_path},
    "h5py": {"File.__init__": _method(_in_write_mode("name"))},
    "kuzu": {"Database.__init__": always},
    "lance": {"write_dataset": always},
    "lancedb": {"connect_async": always},
    "lancedb.db": {"lancedb_connect": always},
    "lmdb": {"open Environment": always},
    "obstore": {OBJECT_CHANGES: lambda args, kwargs: store_kind(args, kwargs) == "LocalStore"},
    "plyvel": {"DB": always},
    "polars": {
        methods("DataFrame", _POLARS_WRITES): _to_path(1, "file"),
        methods("LazyFrame", "sink_csv sink_ipc sink_ndjson sink_parquet"): _to_path(1, "path"),
    },
    "pyarrow": {
        "OSFile memory_map": _in_write_mode("path"),
        "create_memory_map": _to_path(0, "path"),
        "output_stream": _to_path(0, "source"),
    },
    "pyarrow._fs": {methods("FileSystem", ARROW_CHANGES): _is_local_file_system},
    "pyarrow.csv": {"write_csv": _to_path(1, "output_file"), "CSVWriter": _to_path(0, "sink")},
    "pyarrow.dataset": {"write_dataset": _to_path(1, "base_dir")},
    "pyarrow.feather": {"write_feather": _to_path(1, "dest")},
    "pyarrow.ipc": {methods("RecordBatchFileWriter RecordBatchStreamWriter", "__init__"): _to_path(1, "sink")},
    "pyarrow.orc": {"ORCWriter.__init__": _to_path(1, "where")},
    "pyarrow.parquet.core": {"ParquetWriter.__init__": _to_path(1, "where")},
    "safetensors": {"serialize_file": always},
    "torch.serialization": {"save": _to_path(1, "f")},
}


def refuse_writers(refuse: Callable[[str, str], NoReturn]) -> None:
    """Block the native writers in a replay without kernel isolation, where nothing else would stop them."""

    def refuse_write(library: str, destination: object) -> None:
        is_path = isinstance(destination, str | os.PathLike)
        refuse("write", f"{library} ({destination})" if is_path else library)

    intercept(WRITERS, refuse_write)
