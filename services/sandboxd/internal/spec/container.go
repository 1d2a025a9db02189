package spec

func (p *Plan) checkContainer() error {
	if p.Container = p.spec.GetContainer(); p.Container != "" {
		return invalid("this sandboxd does not allow Spec.container")
	}
	return nil
}
