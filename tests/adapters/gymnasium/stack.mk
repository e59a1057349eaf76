LIGHT_STACKS += gymnasium
STACK_gymnasium := --editable '.[gymnasium]'
