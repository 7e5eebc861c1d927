"""A disk model that retains only synced data. It observes a real directory between a program's system calls."""

import os
import shutil
import stat
from pathlib import Path

BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_bytes()
OTHER_BOOT_ID = b"00000000-0000-4000-8000-000000000000\n"


class DiskModel:
    """The initial contents of `root` count as synced.

    An image is a nested tuple: a directory is its sorted (name, node) pairs, and a file is a FileNode.
    """

    def __init__(self, root):
        self.root = root
        self.pinned_descriptors = {}
        # For each inode, its content at the last sync and at each later step: bytes, or a directory's entries.
        self.versions = {}
        self.appends = {}
        self.root_inode = self.record_versions()
        self.appends.clear()
        for inode in self.versions:
            self.mark_synced(inode)

    def close(self):
        for descriptor in self.pinned_descriptors.values():
            os.close(descriptor)

    def record_versions(self, path=None):
        path = path or self.root
        status = path.lstat()
        inode, is_directory = status.st_ino, stat.S_ISDIR(status.st_mode)
        if inode not in self.pinned_descriptors:
            # An open descriptor prevents the inode number from being reused.
            self.pinned_descriptors[inode] = os.open(path, os.O_PATH)
            self.versions[inode] = [{} if is_directory else b""]
        content = (
            {child.name: self.record_versions(child) for child in path.iterdir()} if is_directory else path.read_bytes()
        )
        previous_content = self.versions[inode][-1]
        if content != previous_content:
            self.versions[inode].append(content)
            is_temporary = path.suffix == ".new" or path.name.startswith(".ctq-")
            if not is_directory and not is_temporary and content.startswith(previous_content):
                self.appends[content] = len(previous_content)
        return inode

    def mark_synced(self, inode):
        if inode in self.versions:
            del self.versions[inode][:-1]

    def mark_path_synced(self, path):
        """Marks the file at `path` as synced. It may be an O_TMPFILE file that is linked later."""
        status = path.stat()
        if status.st_nlink == 0 and stat.S_ISREG(status.st_mode) and status.st_ino not in self.pinned_descriptors:
            self.pinned_descriptors[status.st_ino] = os.open(path, os.O_PATH)
            self.versions[status.st_ino] = [path.read_bytes()]
        self.mark_synced(status.st_ino)

    def make_image(self, choose_version, truncate_append=lambda old_content, new_content: new_content):
        """`choose_version` selects a version independently for each file and directory entry.

        `truncate_append` may simulate a torn write.
        """
        files_by_inode = {}

        def make_node(inode):
            versions = self.versions[inode]
            if isinstance(versions[0], bytes):
                version_content = choose_version(versions)
                is_append = len(version_content) > len(versions[0]) and version_content.startswith(versions[0])
                return files_by_inode.setdefault(
                    inode,
                    FileNode(
                        (
                            len(files_by_inode),
                            truncate_append(versions[0], version_content) if is_append else version_content,
                        )
                    ),
                )
            names = sorted({name for version in versions for name in version})
            return tuple((name, make_node(child)) for name in names if (child := choose_version(versions).get(name)))

        return make_node(self.root_inode)

    def get_image_after_kill(self):
        return self.make_image(lambda versions: versions[-1])

    def get_images_after_power_loss(self, rng, count):
        """Returns images with all unsynced data lost, `count` with random parts lost, and each append torn per byte."""

        def tear_write(old_content, new_content):
            torn_content = new_content[: rng.randint(len(old_content), len(new_content))]
            return torn_content.ljust(len(new_content), b"\0") if rng.random() < 0.2 else torn_content

        images = [self.make_image(lambda versions: versions[0])] + [
            self.make_image(rng.choice, tear_write) for _ in range(count)
        ]
        while self.appends:
            content, start_offset = self.appends.popitem()
            for length in range(start_offset + 1, len(content)):
                images.append(
                    self.make_image(
                        lambda versions: content if versions[-1] == content else versions[0],
                        lambda old_content, new_content: new_content[:length],
                    )
                )
        return [simulate_reboot(image) for image in images]


class FileNode(tuple):
    """A pair of an id, which hard links share, and the file's content."""


def simulate_reboot(node):
    """Returns the image with another boot id in its append markers, which has the effect of a new boot id."""
    if isinstance(node, FileNode):
        return FileNode((node[0], OTHER_BOOT_ID)) if node[1].startswith(BOOT_ID) else node
    return tuple((name, simulate_reboot(child)) for name, child in node)


def restore_image(image, root):
    def write_node(node, path):
        if not isinstance(node, FileNode):
            path.mkdir()
            for name, child in node:
                write_node(child, path / name)
        elif node[0] in first_paths:
            os.link(first_paths[node[0]], path)
        else:
            path.write_bytes(node[1])
            first_paths[node[0]] = path

    first_paths = {}
    shutil.rmtree(root, ignore_errors=True)
    write_node(image, root)
