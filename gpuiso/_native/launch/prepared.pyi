from typing import final

from typing_extensions import disjoint_base

@final
class Prepared: ...

@disjoint_base
class Recipe: ...

@final
class LaunchRecipe(Recipe): ...
