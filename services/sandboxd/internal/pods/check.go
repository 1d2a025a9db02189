package pods

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authorization "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// rights are all that sandboxd needs, in its one namespace.
var rights = []string{
	"create pods", "get pods", "list pods", "watch pods", "patch pods", "delete pods",
	"create pods/exec", "create pods/attach", "list events", "get persistentvolumeclaims",
}

// Check implements server.Backend. It answers for a workspace that is not uploaded too, as it would otherwise tell a new user nothing.
func (c *cluster) Check(ctx context.Context, wanted *sandboxv1.Spec) (*sandboxv1.CheckResponse, error) {
	if err := cmp.Or(refuse(wanted), c.policy.CheckNetwork(cmp.Or(wanted.GetNetwork(), "none"))); err != nil {
		return nil, err
	}
	choice := &spec.Choice{Image: wanted.GetImage(), Reason: "the one that was named"}
	var err error
	switch {
	case wanted.GetUpload() != "":
		_, choice, err = c.choose(ctx, wanted)
	case choice.Image != "":
		err = spec.CheckImage(choice.Image)
	default:
		choice.Reason = "chosen once the workspace is uploaded"
	}
	if err != nil {
		return nil, err
	}
	release, err := c.checkCluster(ctx)
	if status.Code(err) == codes.Unavailable {
		// This service did answer.
		return nil, status.Error(codes.FailedPrecondition, status.Convert(err).Message())
	} else if err != nil {
		return nil, err
	}
	if cmp.Or(wanted.GetNetwork(), c.policy.DefaultNetwork()) == "none" {
		choice.Notices = append(choice.Notices, "the network none holds only if the cluster enforces network policies, which sandboxd cannot tell")
	}
	return &sandboxv1.CheckResponse{
		EngineName: "Kubernetes", EngineVersion: release, EngineHost: fmt.Sprintf("%s, in the namespace %s", c.rest.Host, c.Namespace),
		Image: choice.Image, ImageReason: choice.Reason + "; a node gets it when a pod starts", ImagePresent: true, Notices: choice.Notices,
	}, nil
}

// checkCluster finds what would keep any pod from being made. It gives the cluster's version.
func (c *cluster) checkCluster(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	var release version.Info
	body, err := c.api.RESTClient().Get().AbsPath("/version").Do(ctx).Raw()
	if err == nil {
		err = json.Unmarshal(body, &release)
	}
	if err != nil {
		return "", c.explain("ask the cluster for its version", err)
	}
	if err := cmp.Or(c.checkRights(ctx), c.checkClaim(ctx)); err != nil {
		return "", err
	}
	// Quotas and admission rules apply to a dry run too.
	trial := c.describe(podName("check"), box.Options{Image: cmp.Or(c.DefaultImage, "image"), Plan: &spec.Plan{Network: "none"}}, &spec.Layout{})
	if _, err := c.pods.Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return "", c.explain("make a pod", err)
	}
	return strings.TrimPrefix(release.GitVersion, "v"), nil
}

func (c *cluster) checkRights(ctx context.Context) error {
	client, err := authorizationv1.NewForConfigAndClient(c.rest, c.http)
	if err != nil {
		return err
	}
	var missing []string
	for _, right := range rights {
		asked := &authorization.ResourceAttributes{Namespace: c.Namespace}
		asked.Verb, asked.Resource, _ = strings.Cut(right, " ")
		asked.Resource, asked.Subresource, _ = strings.Cut(asked.Resource, "/")
		review := &authorization.SelfSubjectAccessReview{Spec: authorization.SelfSubjectAccessReviewSpec{ResourceAttributes: asked}}
		if review, err = client.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil {
			return c.explain("ask the cluster for sandboxd's rights", err)
		}
		if !review.Status.Allowed {
			missing = append(missing, right)
		}
	}
	if len(missing) > 0 {
		return status.Errorf(codes.FailedPrecondition, "sandboxd lacks these rights in the namespace %s: %s; add them to its Role", c.Namespace, strings.Join(missing, ", "))
	}
	return nil
}

// checkClaim saves the wait for a pod that could never be scheduled.
func (c *cluster) checkClaim(ctx context.Context) error {
	_, err := c.api.PersistentVolumeClaims(c.Namespace).Get(ctx, c.VolumeClaim, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return status.Errorf(codes.FailedPrecondition,
			"the namespace %s has no volume claim %s: make it, or give sandboxd another --namespace or --volume-claim", c.Namespace, c.VolumeClaim)
	}
	return c.explain("look at the volume claim "+c.VolumeClaim, err)
}
