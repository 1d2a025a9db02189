package sandbox

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Merge lays the spec that a client gives over a session's, which is nil for a new one.
// It replaces each list that is given, so that a repeated flag does not pile up.
func Merge(stored, given *sandboxv1.Spec) *sandboxv1.Spec {
	spec := proto.CloneOf(cmp.Or(stored, &sandboxv1.Spec{}))
	if given.GetImage() != "" || given.GetDockerfile() != "" || given.GetDevcontainer() && !stored.GetDevcontainer() {
		spec.Image, spec.Dockerfile = "", ""
	}
	dropIfGiven(&spec.Mounts, given.GetMounts())
	dropIfGiven(&spec.Hidden, given.GetHidden())
	dropIfGiven(&spec.Publish, given.GetPublish())
	dropIfGiven(&spec.AllowHosts, given.GetAllowHosts())
	dropIfGiven(&spec.AddHosts, given.GetAddHosts())
	proto.Merge(spec, given)
	if spec.NetworkIsDefault = false; KeepsNoNetwork(stored, given) {
		spec.Network = stored.GetNetwork()
	}
	switch {
	case stored == nil:
	case spec.GetContainer() != "":
		// Its files may be nowhere else, so a standing choice of an image does not take a session out of its container.
		spec.Image, spec.Dockerfile, spec.Devcontainer = "", "", nil
		spec.Mounts, spec.Publish, spec.AddHosts, spec.GitWrite = nil, nil, nil, nil
	case buildsPastLimits(spec):
		if earlier := cmp.Or(stored.GetBuiltImage(), stored.GetImage()); earlier != "" {
			spec.Image, spec.Dockerfile, spec.BuiltImage = earlier, "", earlier
		}
	}
	return spec
}

// KeepsNoNetwork reports whether Merge passes over a standing setting that would open a session's network.
func KeepsNoNetwork(stored, given *sandboxv1.Spec) bool {
	return stored.GetNetwork() == "none" && given.GetNetworkIsDefault()
}

func dropIfGiven[T string | *sandboxv1.Mount](stored *[]T, given []T) {
	if len(given) > 0 {
		*stored = nil
	}
}

// buildsPastLimits reports whether a build, whose network is open, would run files that a model without one could write.
func buildsPastLimits(spec *sandboxv1.Spec) bool {
	builds := spec.GetDockerfile() != "" || spec.GetDevcontainer() && spec.GetImage() == ""
	closed := len(spec.GetAllowHosts()) > 0 || spec.GetDevcontainer() && spec.GetNetwork() == "none"
	return builds && closed && spec.GetBranch() == nil
}

// needsNewService reports whether a spec has a field that PrepareResponse.heeds_environment vouches for.
func needsNewService(spec *sandboxv1.Spec) bool {
	return len(spec.GetAllowHosts()) > 0 || len(spec.GetAddHosts()) > 0 || spec.GetContainer() != "" || spec.GetDevcontainer()
}
