"""The test cases with a 96-bit IV in McGrew and Viega, "The Galois/Counter Mode of Operation"."""

_KEY = bytes.fromhex("feffe9928665731c6d6a8f9467308308") * 2
_IV = bytes.fromhex("cafebabefacedbaddecaf888")
_ASSOCIATED = bytes.fromhex("feedfacedeadbeeffeedfacedeadbeefabaddad2")
_PLAIN = bytes.fromhex(
    "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72"
    "1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b391aafd255"
)
# By the key's size: the ciphertexts of a block of zeros and of the text above, and four tags.
_ANSWERS = {
    16: """0388dace60b6a392f328c2b971b2fe78
        42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e
        21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091473f5985
        58e2fccefa7e3061367f1d57a4e7455a ab6e47d42cec13bdf53a67b21257bddf
        4d5c2af327cd64a62cf35abd2ba6fab4 5bc94fbc3221a5db94fae95ae7121a47""",
    24: """98e7247c07f0fe411c267e4384b0f600
        3980ca0b3c00e841eb06fac4872a2757859e1ceaa6efd984628593b40ca1e19c
        7d773d00c144c525ac619d18c84a3f4718e2448b2fe324d9ccda2710acade256
        cd33b28ac773f74ba00ed1f312572435 2ff58d80033927ab8ef4d4587514f0fb
        9924a7c8587336bfb118024db8674a14 2519498e80f1478f37ba55bd6d27618c""",
    32: """cea7403d4d606b6e074ec5d3baf39d18
        522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa
        8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662898015ad
        530f8afbc74536b9a963b4f1c4cb738b d0d1c8a799996bf0265b98b5d48ab919
        b094dac5d93471bdec1a502270e3cc6c 76fc6ece0f4e1768cddf8853bb2d551b""",
}


def _cases():
    for size, text in _ANSWERS.items():
        block, first, second, *tags = map(bytes.fromhex, text.split())
        yield bytes(size), bytes(12), b"", b"", b"", tags[0]
        yield bytes(size), bytes(12), b"", bytes(16), block, tags[1]
        yield _KEY[:size], _IV, b"", _PLAIN, first + second, tags[2]
        yield _KEY[:size], _IV, _ASSOCIATED, _PLAIN[:60], (first + second)[:60], tags[3]


# The key, the IV, the associated data, the text, its ciphertext and the tag.
VECTORS = list(_cases())
