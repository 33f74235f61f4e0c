"""In a guest: prints each entry point that does not refuse a caller without the right."""

import errno
import glob
import mmap
import os
import socket
import struct
import traceback

import calls

NOBODY, CAP_SYS_ADMIN, CLONE_NEWUSER = 65534, 21, 0x10000000
CIPHER = ("aead", "lakeml_gcm(aes)")
# Newer kernels keep asynchronous ciphers from every socket, even root's.
with socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET) as roots:
    try:
        roots.bind(CIPHER)
        SOCKETS_REACH_THE_CIPHER = True
    except FileNotFoundError:
        SOCKETS_REACH_THE_CIPHER = False


def user():
    os.setresuid(NOBODY, NOBODY, NOBODY)


def root_in_a_namespace():
    assert not calls.libc.unshare(CLONE_NEWUSER)
    with open("/proc/self/uid_map", "w") as file:
        file.write("0 0 1")


def root_without_the_capability():
    header, sets = calls.buffer(struct.pack("II", 0x20080522, 0)), calls.buffer(24)
    calls.libc.capget(header, sets)
    sets[:4] = struct.pack("I", struct.unpack("I", sets[:4])[0] & ~(1 << CAP_SYS_ADMIN))
    assert not calls.libc.capset(header, sets)


def errno_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return -error.errno
    return 0


def attempts(passed, listing, links, parameters):
    family, group = calls.family()
    for device, descriptor in passed.items():
        yield f"open {device}", calls.opened(device)
        for command in calls.COMMANDS[device]:
            yield (
                f"ioctl {device} {command:x}",
                calls.ioctl(descriptor, command, b"\1" + bytes(511)),
            )
    for device in ("lakeml-wave", "lakeml-worker"):
        yield f"mmap {device}", errno_of(mmap.mmap, passed[device], 4096)
    yield "write to the worker's device", errno_of(os.write, passed["lakeml-worker"], bytes(8))
    yield "read from it", errno_of(os.read, passed["lakeml-worker"], 8)
    yield "read the knodes", errno_of(os.read, listing, 100)
    for path, descriptor in parameters.items():
        yield f"read {path}", errno_of(os.read, descriptor, 100)
        yield f"write {path}", errno_of(os.write, descriptor, b"1")
    cipher = socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)
    if SOCKETS_REACH_THE_CIPHER:
        yield "use the cipher", errno_of(cipher.bind, CIPHER)
    for whose, link in (("passed", links.pop()), ("own", calls.netlink_socket())):
        yield f"{whose} status", calls.netlink(link, family, 1, 0x300)
        yield f"{whose} reply", calls.netlink(link, family, 3, 0)
        yield f"{whose} events", errno_of(link.setsockopt, 270, 1, group)


for become in (user, root_in_a_namespace, root_without_the_capability):
    descriptors = {device: calls.opened(device) for device in calls.COMMANDS}
    others = os.open("/proc/lakeml_knodes", os.O_RDONLY), [calls.netlink_socket()]
    parameters = {
        it: os.open(it, os.O_RDWR) for it in glob.glob("/sys/module/lakeml*/parameters/*")
    }
    assert min(descriptors.values()) >= 0 and calls.attach(descriptors["lakeml-worker"]) == 0
    # So that only the modules' own checks can refuse.
    for device in descriptors:
        os.chmod(f"/dev/{device}", 0o666)
    if not (child := os.fork()):
        try:
            become()
            tried = list(attempts(descriptors, *others, parameters))
            for name, answer in tried:
                if answer != -errno.EPERM:
                    print(become.__name__, name, str(answer)[:20], sep=": ", flush=True)
            print(len(tried), "tried", flush=True)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.waitpid(child, 0)
    for descriptor in (*descriptors.values(), others[0], *parameters.values()):
        os.close(descriptor)
