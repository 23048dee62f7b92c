def inquire(evaluator, node, scope):
    raise NotImplementedError
