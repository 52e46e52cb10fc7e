"""Generate the C shim from the table of calls and the user's `mpi.h`, and compile it."""

import hashlib
import os
import platform
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from pdes.common.cache import writable_folder
from pdes.common.children import Command
from pdes.errors import InputError
from pdes.workload.program import ANY, NOBODY
from pdes.workload.record.folder import HEADER_BYTES, MAGIC
from pdes.workload.record.mpi_functions import MARKERS, MpiFunction, Role, find_call, full_name

FOLDER_VARIABLE = "PDES_RECORD_FOLDER"

_OPTIONS = ["-O2", "-fno-inline", "-shared", "-fPIC", "-ldl"]
_PROTOTYPE = re.compile(r"\bint\s+P(?:MPI_|(?=MPIX_))(\w+)\s*\(([^()]*)\)")
# A type, then a name unless the header leaves it out, then any brackets.
_PARAMETER = re.compile(r"\s*((?:const\s+)?\w+(?:\s*\*|\s*const\b)*)\s*\w*(.*)", re.DOTALL)

_STORED = {
    "comm": "head()->comm = HANDLE(comm);",
    "peer": "head()->peer = peer_of(peer);",
    "tag": "head()->tag = tag_of(tag);",
    "request": "head()->request = HANDLE(*request);",
    "window": "head()->comm = HANDLE(window);",
    "made": "head()->request = HANDLE(*made);",
}
_UNIGNORED = {
    "status": "if (status == MPI_STATUS_IGNORE) status = spare(1);",
    "statuses": "if (statuses == MPI_STATUSES_IGNORE) statuses = spare(count);",
}

# Fortran bindings go straight to the PMPI_ names, so the shim takes those too. That traces
# mpif.h, `use mpi` and mpi_f08 with no Fortran wrappers.
_WRAPPER = """
int P{name}({declared}) {{
    static __typeof__(P{name}) *real;
    if (!real) real = dlsym(RTLD_NEXT, "P{name}");
    const int call = {number};
    {body}
}}
int {name}({declared}) __attribute__((alias("P{name}")));
"""
_TRACED = """if (!enter(call)) return {real};
    {before}
    int error = {real};
    if (error == MPI_SUCCESS) {{ {after} }}
    return leave(error, __builtin_return_address(0));"""
_INIT = """check_library();
    int error = {real};
    if (error == MPI_SUCCESS) begin();
    return error;"""
_FINALIZE = """finish(call);
    return {real};"""
# Its arguments after the first have no types. The library's own function does nothing.
_PCONTROL = """
int PMPI_Pcontrol(const int level, ...) {{
    if (!enter({number})) return MPI_SUCCESS;
    va_list rest;
    va_start(rest, level);
    head()->bytes = level;
    if (level == 1 || level == -1) head()->tag = name_label(va_arg(rest, const char *));
    va_end(rest);
    return leave(MPI_SUCCESS, __builtin_return_address(0));
}}
int MPI_Pcontrol(const int level, ...) __attribute__((alias("PMPI_Pcontrol")));
"""


def build_shim(mpicc: str, library: Path) -> list[str]:
    """Make the `library` to preload, in a scratch folder. Returns the calls' names, by number."""
    compiler = shutil.which(mpicc)
    if compiler is None:
        raise InputError(f"cannot run the MPI compiler {mpicc}. Name yours with --mpicc.")
    compiler = os.path.abspath(compiler)
    header = _compile(compiler, ["-E"], "#include <mpi.h>\n", library.parent)
    source, names = shim_source(header)
    key = hashlib.sha256(f"{platform.machine()} {compiler} {header} {source}".encode()).hexdigest()
    cached = writable_folder("recorders") / f"{key[:32]}.so"
    if cached.is_file():
        shutil.copy(cached, library)
        return names
    _compile(compiler, [*_OPTIONS, "-o", library.name], source, library.parent)
    with suppress(OSError):  # without a cache it is only slower
        os.replace(shutil.copy(library, cached.with_suffix(f".{os.getpid()}")), cached)
    return names


def shim_source(header: str) -> tuple[str, list[str]]:
    """C source with a wrapper for each call of the table that the preprocessed `header` has."""
    names = [marker.name for marker in MARKERS]
    constants = {name.upper(): str(number) for number, name in enumerate(names)}
    constants |= {"FOLDER_VARIABLE": f'"{FOLDER_VARIABLE}"', "MAGIC": f'"{MAGIC}"'}
    constants |= {"HEADER_BYTES": str(HEADER_BYTES), "ANY": str(ANY), "NOBODY": str(NOBODY)}
    parts = [f"#define {name} {value}\n" for name, value in constants.items()]
    parts.append(Path(__file__).with_name("shim.c").read_text(encoding="utf-8"))
    for name, declared in dict(_PROTOTYPE.findall(header)).items():
        if call := find_call(name):
            parts.append(_wrapper(name, declared, call, len(names)))
            names.append(name)
    return "".join(parts), names


def _wrapper(name: str, declared: str, call: MpiFunction, number: int) -> str:
    if call.role == Role.MARK:
        return _PCONTROL.format(number=number)
    parameters = [] if declared.strip() == "void" else declared.split(",")
    known = {i: word for i, word in enumerate(call.parameters.split()) if word != "_"}
    if not known and parameters and re.search(r"MPI_Request\s*\*", parameters[-1]):
        # A wait for an operation that is not modelled must be known as such.
        known = {len(parameters) - 1: "request"}
    words = [known.get(i, f"argument{i}") for i in range(len(parameters))]
    renamed = (_PARAMETER.sub(rf"\1 {w}\2", p) for w, p in zip(words, parameters, strict=True))
    template = {Role.INIT: _INIT, Role.FINALIZE: _FINALIZE}.get(call.role, _TRACED)
    body = template.format(
        real=f"real({', '.join(words)})",
        before=" ".join([*(_UNIGNORED[w] for w in words if w in _UNIGNORED), call.before]),
        after=" ".join([*(_STORED[w] for w in words if w in _STORED), call.after]),
    )
    declared = ", ".join(renamed) or "void"
    return _WRAPPER.format(name=full_name(name), declared=declared, number=number, body=body)


def _compile(mpicc: str, options: list[str], source: str, folder: Path) -> str:
    (folder / "shim.c").write_text(source, encoding="utf-8")
    command = [mpicc, "shim.c", *options]
    done = Command(command, folder=folder, stdout=PIPE, stderr=PIPE).run()
    if done.returncode:
        raise InputError(
            f"{mpicc} could not build the recorder. Is it an MPI C compiler? Name another with "
            f"--mpicc.\n$ {shlex.join(command)}\n{done.stderr[:2000]}"
        )
    return done.stdout
