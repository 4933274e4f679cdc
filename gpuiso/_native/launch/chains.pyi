from typing import final

@final
class Chains: ...
