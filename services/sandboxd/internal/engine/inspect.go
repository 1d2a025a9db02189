package engine

import "context"

// ImageEnv gives the NAME=VALUE pairs that an image sets.
func (e *Engine) ImageEnv(ctx context.Context, image string) ([]string, error) {
	found, err := e.ImageInspect(ctx, image)
	if err != nil {
		return nil, e.Explain("look at the image "+image, err)
	}
	if found.Config == nil {
		return nil, nil
	}
	return found.Config.Env, nil
}
