"""Print the licences of this environment's packages as Markdown, from their installed metadata."""

import re
from collections.abc import Iterable
from importlib.metadata import Distribution, PackagePath, distributions

# A wheel's metadata describes its own code, and not the shared libraries that it bundles.
COPYLEFT_LIBRARIES = {
    **dict.fromkeys(("libx264", "libx265"), "GPL-2.0"),
    **dict.fromkeys(("libheif", "libde265"), "LGPL-3.0"),
    **dict.fromkeys(("libgmp", "libnettle", "libhogweed", "libunistring"), "LGPL-3.0"),
    **dict.fromkeys(("libgnutls", "libtasn1", "libasound", "libfribidi"), "LGPL-2.1"),
    **dict.fromkeys(("libquadmath", "libkeyutils", "libcrypt"), "LGPL-2.1"),
    **dict.fromkeys(("libgfortran", "libgomp"), "GPL-3.0 WITH GCC-exception-3.1"),
}
# FFmpeg's licence depends on its build options, and each of its libraries states the result.
_FFMPEG_LIBRARY = re.compile(r"lib(av(codec|device|filter|format|util)|sw(resample|scale))")
_FFMPEG_LICENSE = re.compile(rb"license: (L?GPL) version (\d)(\.\d)?")
_LICENSE_FILE = re.compile(r"(licen[cs]e|copying|notice|thirdpartynotices)", re.IGNORECASE)
_SHARED_LIBRARY = re.compile(r"(lib\w+)(-[\w.-]+)?\.so(\.\d+)*")


def get_license(distribution: Distribution) -> str:
    """Return the SPDX expression, or else the classifiers, or else the field License."""
    metadata = distribution.metadata
    classifiers = metadata.get_all("Classifier") or []
    names = [text.rpartition(" :: ")[2] for text in classifiers if text.startswith("License ::")]
    first_line = metadata.get("License", "").strip().partition("\n")[0]
    return metadata.get("License-Expression") or ", ".join(names) or first_line or "see its files"


def list_license_files(distribution: Distribution) -> list[str]:
    """Return the paths of its licence texts and notices, relative to site-packages."""
    return [
        str(file)
        for file in distribution.files or ()
        if _LICENSE_FILE.match(file.name) and file.suffix not in (".py", ".pyc")
    ]


def find_bundled_libraries(distribution: Distribution) -> dict[str, PackagePath]:
    """Return the third-party shared libraries in its wheel, by names such as "libx265"."""
    return {
        match[1]: file
        for file in sorted(distribution.files or (), key=lambda file: file.name)
        if (match := _SHARED_LIBRARY.fullmatch(file.name))
        and (file.parts[0].endswith(".libs") or match[1] in COPYLEFT_LIBRARIES)
    }


def get_copyleft_license(library: str, file: PackagePath) -> str | None:
    """Return the licence of a bundled library, or None if it is permissive."""
    if not _FFMPEG_LIBRARY.fullmatch(library):
        return COPYLEFT_LIBRARIES.get(library)
    if not (match := _FFMPEG_LICENSE.search(file.read_binary())):
        raise ValueError(f"{file} states no GPL or LGPL version, so it may not be redistributable.")
    return (b"%s-%s%s" % match.groups(b".0")).decode()


def format_report(packages: Iterable[Distribution]) -> str:
    """Return the Markdown report: a table of copyleft libraries, then one section per package."""
    copyleft_rows = []
    sections = []
    for package in sorted(packages, key=lambda package: package.name.lower()):
        libraries = find_bundled_libraries(package)
        copyleft_rows += [
            f"| {library} | {license_name} | {package.name} |"
            for library, file in libraries.items()
            if (license_name := get_copyleft_license(library, file))
        ]
        sections += ["", f"## {package.name} {package.version}", ""]
        sections.append(f"- Licence: {get_license(package)}")
        if libraries:
            sections.append(f"- Bundles: {', '.join(libraries)}")
        sections += [f"- `{file}`" for file in list_license_files(package)]
    header = [
        "# Third-party licences",
        "",
        "Paths are relative to site-packages. Debian's notices are in /usr/share/doc/*/copyright.",
        "",
        "| bundled copyleft library | licence | in the wheel of |",
        "|---|---|---|",
    ]
    return "\n".join(header + copyleft_rows + sections)


if __name__ == "__main__":
    print(format_report(distributions()))
