"""The cache keys that release 0.1.0 gave to kernels whose machine code is still the same.

A host without the CuTe DSL cannot compile, so a cache that was filled for it must go on serving after an upgrade. But a
key is a hash of the source, and it changes with every edit, even one that leaves the machine code alone. After such an
edit, compare the disassembly of each kernel with the release's, and put today's key on the left.
"""

RELEASED_KEYS = {
    "e9d7332e2af08a5ab729da40ab86cf5c": "4799f9468dea3c279d62c2137295615f",
    "91e1a7899ac65ad36de084f053f61997": "16af76b21f638347f736d5c5ccd32030",
    "73de50c28c15cce840911c5df67e76de": "23cf2c769b133834b22464ad29673ce6",
    "80f837f8ec72abf2425cdfe2ac82ecb6": "0f1fd2c28787a48ec10db89307d0c243",
    "b073aa775fd87b716732dd28028e7b5e": "a44fa611a8a4a29274e0b24ece0d03a4",
    "6c4241ea8de8fb8f6f49df09f6953523": "6438165366c063edc985f1598eec6fc6",
    "a627cfccbc236fbaa6dd740b28cc64ec": "79ecc8bf5f5cac5c19ad8683f6a4cc57",
    "d99ef58464832448f2a62bb3b55573ae": "26e02b6057f19dde96a7ef0e7b3ea214",
    "d3c7059caf19150ae24c04e4e93497e5": "370158c30936df8ccfc1227fcd6f52fe",
    "5bb2e0c9d987254a9d5a1e7f914291f2": "7bfd9ac50d20c649bd80464e68cad626",
    "0ff3b9002b2b1e5e1706da001eb4820e": "f184fb4094c4931c7d80d89c587464e4",
    "5c4a45e40a19714c8213ffa6e9a3264b": "4c81356aee1ca2e2dafb5249a8e5faf3",
    "ac9e6179b4465caed97bd370de18cc97": "a067cc84308ba0c5338232d4a5ba8e1e",
    "06ff28f12c440c091ce16951f2c52efe": "385989a5d997a4c2f7a32c9118d23c16",
    "e2ea3d09644c9b0a1e6417f06c41df0d": "d6d97e8f0892e7864b32e06d96c76183",
    "e33bebe34e7a8b343f6d89935ae20a3c": "9e2e6f928801409f1a1f8e9a23bafd76",
    "e39562dd246f8d6cbdcd6291859094ab": "1bcce5ea7fa8151e218331f944634f5e",
    "a3a9827d118d7029f8768d8749c7cd86": "2181b3693ec1cc35ca873d6480de07fd",
    "a503cbfa4b2aef2c8fc17a86662b1764": "eb0f4077a9c52d02ee7e18b59ca38765",
    "cc702d972863ecd246c3368a368d7a5e": "a418db29eb97b05b57783a2a310f21f4",
    "3f3b377b954cdb872db86c683d2eafed": "1821c4830059e1499921c8f3c6200479",
    "84c6c394ddc9856b4337fd3f0fee9ca2": "fc2a065715771bc176c96a67d8f8c770",
    "d1ad7b931fd46d3f5773758f6c03cb0a": "984717d7911ecbc4fa041ebaf0891ece",
    "34b984e82e6730d2c19d5a1c68ce59d6": "5dfe4f1f333a6be5cbc19e7d587a2098",
    "e1cf74e54f9ffda62ec1c4fbe4b41b66": "b2c15f0f91d5b417bda9bb47e354a1dd",
    "bbfb7ac2d4683c1da8db14cc3119e1ef": "f814a38b99e43660d8c6b9dc6285fbac",
}
