"""A folder of files, and the jobs that can be run on it.

`tree` is the only way to the disk: it goes from the top by descriptors, a name at a time, so no
path can lead elsewhere whatever is swapped meanwhile. `walks`, `reading`, `searches`, `files` and
`changes` build the methods on it, and block; `thing` puts them in order and on threads.
"""
